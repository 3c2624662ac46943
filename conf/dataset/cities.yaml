name: cities
